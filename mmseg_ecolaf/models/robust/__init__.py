"""Gates, repairers and the calibrator."""
