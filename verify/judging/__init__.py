"""The judge. It knows results, truths and limits, and nothing of operations or frameworks."""
