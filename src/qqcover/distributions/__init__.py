"""Laws: drawing from them, and holding data against them."""
