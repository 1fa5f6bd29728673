"""Every feature through every interface, beside its stock namesake, in wall time."""
