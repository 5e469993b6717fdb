"""One dataset: is it consistent with its model?"""
