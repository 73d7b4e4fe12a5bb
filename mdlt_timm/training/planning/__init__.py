"""Choosing what no recipe or flag gives, from the data, the device and the time that there is."""
