"""What a study compares on. Each kind of task is a `Workload`, which trains runs and returns their outcomes."""
