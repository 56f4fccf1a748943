"""Lightning callbacks that score, log, save and stop a training."""
