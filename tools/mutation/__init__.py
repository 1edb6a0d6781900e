"""Mutation testing: do the checks and tests notice a small fault planted in the source?"""
