{"l3_misses", ZEN2, 0x104, 0x0, "amd_l3"},
