"""Times the kernel library beside its peers and ceilings."""
