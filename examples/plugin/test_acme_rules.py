from acme_rules import sign_of_scaled

from graphmill.testing import assert_rewrites, assert_unchanged


def test_a_positive_factor_goes():
    head = "g (float[N,3] x) => (float[N,3] y) <float c = {2}>"
    assert_rewrites(
        sign_of_scaled,
        before=head + "{ p = Mul(x, c)  y = Sign(p) }",
        after=head + "{ y = Sign(x) }",
    )


def test_a_negative_factor_stays():
    head = "g (float[N,3] x) => (float[N,3] y) <float c = {-2}>"
    text = head + "{ p = Mul(x, c)  y = Sign(p) }"
    assert_unchanged(sign_of_scaled, text, because="the factor may change the sign")
