// A folded group of charts is drawn when it is first opened: a page can have a hundred of them.
function unfold(group, charts) {
  group.innerHTML = "<figure><figcaption></figcaption><div></div></figure>".repeat(charts.length);
  charts.forEach((chart, at) => {
    const [caption, element] = group.children[at].children;
    caption.textContent = chart.title;
    figures.push([element, chart]);
    draw(element, chart);
  });
}

for (const [id, charts] of Object.entries(JSON.parse(document.getElementById("data").textContent).folded)) {
  const group = document.getElementById(id);
  group.closest("details").addEventListener("toggle", () => unfold(group, charts), { once: true });
}
