"""Stitchers, their fitting, and the error of stitched networks (Bansal, Nakkiran and Barak 2021)."""
