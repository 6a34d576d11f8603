"""Running code that a user wrote: loading it, knowing when it has changed, and sending it to other processes."""
