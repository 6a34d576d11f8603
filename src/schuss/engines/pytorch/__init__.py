"""The torch engine: any module, trained alone or stacked with other runs. Importing it imports PyTorch."""
