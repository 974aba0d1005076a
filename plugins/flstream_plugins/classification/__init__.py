"""Labels: crop, dense features, coding, pyramid pooling and linear scoring."""
