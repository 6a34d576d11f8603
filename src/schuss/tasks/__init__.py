"""What is trained: tables, image sets, and a user's own `Task`."""

from schuss.tasks.task import Task

__all__ = ["Task"]
