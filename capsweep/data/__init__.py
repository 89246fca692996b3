"""Named data sets: their files, splits and augmentation."""
