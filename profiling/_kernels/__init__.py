"""Stall sampling and instruction metrics, launch by launch. CUPTI is loaded only on use."""
