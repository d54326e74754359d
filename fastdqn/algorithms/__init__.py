"""Every rule of training, written once as pure elementwise torch functions."""
