"""The mathematics of the optimizers, each rule written once, and their catalogue."""
