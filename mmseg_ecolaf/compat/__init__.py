"""The bridges to OpenMMLab's releases, and every use of their private names."""
