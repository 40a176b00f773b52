"""What pyhf, iminuit and cabinetry call or take."""
