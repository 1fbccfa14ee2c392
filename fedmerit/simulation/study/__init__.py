"""`study`: methods compared on one data set, over settings and seeds."""
