"""The frozen records that users get back."""
