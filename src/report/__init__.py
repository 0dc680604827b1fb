"""The report: is it getting better, why, and at what cost?"""
