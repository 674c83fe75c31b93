"""One writer for each output format of a fabric, for people and for schedulers."""
