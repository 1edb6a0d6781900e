"""A tiled loss with a fault in its backward pass, for `dlverify compare`."""

import torch

TILE = 32


def plain(hidden, weight, labels):
    return torch.nn.functional.cross_entropy((hidden @ weight.T).float(), labels)


def get_inputs():
    hidden, weight = torch.randn(64, 16), torch.randn(50, 16) / 4
    labels = torch.randint(50, (64,))
    return hidden.bfloat16().requires_grad_(), weight.bfloat16().requires_grad_(), labels


class _Fused(torch.autograd.Function):
    """Never holds all the logits: each tile of rows gives its loss and its gradients at once."""

    @staticmethod
    def forward(ctx, hidden, weight, labels):
        kept = labels != -100
        loss, wide = 0, weight.float()
        d_hidden, d_weight = torch.zeros(hidden.shape), torch.zeros(weight.shape)
        for start in range(0, len(hidden), TILE):
            rows = slice(start, start + TILE)
            x, share = hidden[rows].float(), kept[rows, None] / kept.sum()
            log_p = (x @ wide.T).log_softmax(-1)
            is_label = torch.arange(len(weight)) == labels[rows, None]
            loss -= (log_p * is_label * share).sum()
            d_logits = (log_p.exp() - is_label.float()) * share
            d_hidden[rows] = d_logits @ wide
            if len(x) == TILE or not start:  # the fault: a last, partial tile is left out
                d_weight += d_logits.T @ x
        ctx.save_for_backward(d_hidden, d_weight)
        return loss

    @staticmethod
    def backward(ctx, upstream):
        return *(upstream * gradient for gradient in ctx.saved_tensors), None


def fused(hidden, weight, labels):
    return _Fused.apply(hidden, weight, labels)
