"""Learns flag rules: a short list of rules that catch the most positive rows within a flag rate."""
