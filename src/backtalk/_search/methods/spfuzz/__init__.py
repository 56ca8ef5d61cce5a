"""SPFuzz: mutation of described messages at three levels."""
