"""The one judge: true values, the verdict rule, and the findings that follow from them."""
