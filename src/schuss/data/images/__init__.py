"""MNIST, Fashion-MNIST and CIFAR-10, with the thesis's models."""
