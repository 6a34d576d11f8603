"""Runners carry out a study's runs on one task, each with the engine that suits it."""

from schuss.study.runners.choosing import runner_for
from schuss.study.runners.interface import Runner
from schuss.tasks.images.catalogue import IMAGE_TASKS

__all__ = ["IMAGE_TASKS", "Runner", "runner_for"]
