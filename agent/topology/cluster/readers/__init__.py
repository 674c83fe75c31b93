"""One reader for each format of a fabric: scanned, declared or saved."""
