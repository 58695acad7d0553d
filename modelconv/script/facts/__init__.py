"""What the code shows about each tensor: its dtype, its rank and its strides."""
