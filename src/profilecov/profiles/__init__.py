"""The exact profile likelihood: scans, intervals, contours and impacts."""
