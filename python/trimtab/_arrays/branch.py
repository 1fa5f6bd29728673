"""A norm's gradient passes, taken on from its sum to the arrays that the sum comes of.

In C their `x` is the sum, and the forward pass's x is `branch`. Here `dx` is always the caller's.
"""

from trimtab._arrays.call import Call
from trimtab._arrays.views import View

Views = dict[str, View]

# The operands of the sum, and their names as those of a pointwise block.
_ADDENDS = {"x": "x", "input_bias": "bias", "gate": "gate", "residual": "skip"}
_OF_THE_NORM = "weight", "bias", "scale", "shift", "skip", "slope", "x", "mean", "rstd"


class NormCall(Call):
    def launch(self, views: Views) -> None:
        is_apart = "gate" in views or self.forms["x"].dtype != views["x"].form.dtype
        if self.function == "norm_backward":
            if is_apart and "dx" in views:
                self._check_shape("dx", views)
                views["dbranch"] = views.pop("dx")
            super().launch(views)
            return
        if "extra_dy" in views:
            dy = self.scratch(views["dy"].form)
            self._add(views["dy"], views["extra_dy"], dy)
            views["dy"] = dy
        if is_apart or views.keys() & {"input_bias", "ddresidual", "dresidual"}:
            self._launch_around_the_sum(views)
        else:
            super().launch(views)

    def _launch_around_the_sum(self, views: Views) -> None:
        """The sum is a pointwise block, whose passes come before and after the norm's."""
        for name in views.keys() & {d + own for own in _ADDENDS for d in ("d", "dd")}:
            self._check_shape(name, views)
        total = views["x"]
        block = {own: views[name] for name, own in _ADDENDS.items() if name in views}
        block["x"] = views.get("branch", total)  # which is read only beside a gate
        directions, results = (
            {d + own: views.pop(d + name) for name, own in _ADDENDS.items() if d + name in views}
            for d in ("dd", "d")
        )
        # A gate multiplies the first gradient, so these have a part that is not through the sum.
        direct = [name for name in results if name != "dskip"] if "gate" in views else []
        own, through = ({name: self._wide(results[name]) for name in direct} for _ in range(2))
        first = self._first_dx(views) if direct else total
        if directions or direct:
            views["ddx"] = self.scratch(total.form)
            tensors = block | directions | own | {"dy": first, "ddy": views["ddx"]}
            self.run_pass("pointwise_double_backward", {}, tensors)
        if results:
            views["dx"] = self.scratch(total.form)
        super().launch(views)
        if results:
            self.run_pass("pointwise_backward", {}, block | results | through | {"dy": views["dx"]})
        for name in direct:
            self._add(own[name], through[name], results[name])

    def _first_dx(self, views: Views) -> View:
        """The backward pass's gradient at the sum, which a caller of first order never pays for."""
        dx = self.scratch(views["x"].form)
        tensors = {name: views[name] for name in (*_OF_THE_NORM, "dy", "dsum") if name in views}
        self.run_pass("norm_backward", self.options, tensors | {"dx": dx})
        return dx

    def _wide(self, like: View) -> View:
        dtype = "float64" if self.forms["x"].dtype == "float64" else "float32"
        return self.scratch(like.form._replace(dtype=dtype))

    def _add(self, first: View, second: View, total: View) -> None:
        self.run_pass("pointwise_forward", {}, {"x": first, "skip": second, "y": total})

    def _check_shape(self, name: str, views: Views) -> None:
        """The C library would call it by another name, and perhaps after it had written others."""
        shape, wanted = views[name].form.shape, self.forms[name.lstrip("d")].shape
        if shape != wanted:
            raise ValueError(f"{name}: has shape {list(shape)}, and must have {list(wanted)}")
