"""What happens around a task's steps: schedule, resuming, best checkpoint, export, prediction."""
