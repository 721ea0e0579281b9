"""Inferring the types of text columns, and converting their values."""
