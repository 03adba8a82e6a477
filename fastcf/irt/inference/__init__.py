"""What a calibration and its answers tell: errors, scores, reliability and checks of fit."""
