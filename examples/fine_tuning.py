"""Choose an optimizer for fine-tuning a small BERT, then fine-tune with it. It needs `transformers`.

    python examples/fine_tuning.py

The data needs no download: the model tells from a SciPy function's summary which part of SciPy it belongs to.
"""

import copy
import importlib
import inspect

import torch
import transformers

import schuss

NAME = "google/bert_uncased_L-2_H-128_A-2"
TOPICS = ["linalg", "ndimage", "signal", "special", "stats"]
EPOCHS, BATCH_SIZE = 5, 32


def summaries(topic):
    module = importlib.import_module(f"scipy.{topic}")
    texts = (inspect.getdoc(getattr(module, name)) or "" for name in module.__all__)
    return sorted({next((part for part in text.split("\n\n") if part.endswith(".")), "") for text in texts} - {""})


def encoded(texts):
    return dict(tokenizer(list(texts), padding=True, truncation=True, max_length=16, return_tensors="pt"))


def new_model():
    """A copy is quicker than loading anew, which also asks the hub. Each run's seed draws its own head."""
    model = copy.deepcopy(pretrained)
    model.classifier.reset_parameters()
    return model


def warm_up_and_decay(step, steps):
    return min((step + 1) / (0.1 * steps), (steps - step) / (0.9 * steps))


torch.manual_seed(0)  # loading draws a head, and with another one a stored study would not resume
tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
pretrained = transformers.AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=len(TOPICS))
texts, labels = zip(*((text, label) for label, topic in enumerate(TOPICS) for text in summaries(topic)), strict=True)
inputs, labels, loss = encoded(texts), torch.tensor(labels), torch.nn.CrossEntropyLoss()
task = schuss.Task(new_model, loss, train=inputs | {"labels": labels}, schedule=warm_up_and_decay, pretrained=True)

if __name__ == "__main__":
    budget = {"trials": 5, "splits": 5, "seeds": 1, "epochs": EPOCHS, "batch_size": BATCH_SIZE}
    result = schuss.compare(task, optimizers="adamw,muon", **budget)
    print(result)

    model = new_model().train()
    optimizer = result.optimizer(model)
    batches = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(labels)).split(BATCH_SIZE)]
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: warm_up_and_decay(step, len(batches)))
    for rows in batches:
        optimizer.zero_grad()
        loss(model(**{name: values[rows] for name, values in inputs.items()}).logits, labels[rows]).backward()
        optimizer.step()
        scheduler.step()
    with torch.no_grad(), optimizer.evaluation(model):
        question = "Compute the eigenvalues of a band matrix."
        print(question, TOPICS[model.eval()(**encoded([question])).logits.argmax()])
