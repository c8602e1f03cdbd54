import torch

from training.model.classifier import BiGruHead


def test_the_bigru_head_equals_a_packed_bidirectional_gru():
    head, reference = BiGruHead(8, 5, 3, 0.0), torch.nn.GRU(8, 5, batch_first=True, bidirectional=True)
    backward = {f"{name}_reverse": value for name, value in head.backward_gru.state_dict().items()}
    reference.load_state_dict(head.forward_gru.state_dict() | backward)
    states, lengths = torch.randn(4, 9, 8), torch.tensor([9, 1, 4, 7])
    final = reference(torch.nn.utils.rnn.pack_padded_sequence(states, lengths, batch_first=True, enforce_sorted=False))[
        1
    ]
    torch.testing.assert_close(head(states, lengths), head.classifier(torch.cat(list(final), dim=1)))
