"""SIMD evaluation of piecewise cubic polynomials.

The compiler would gather each value's four coefficients with scalar loads, which is half the cost
of drawing a value. Here each piece is one vector load, and pieces are transposed in registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

VECTOR_WIDTH = 8  # values per call; LLVM splits the vector if registers are narrower


@intrinsic
def evaluate_cubics(typing_context: Any, table: Any, indices: Any, t: Any, start_index: Any) -> Any:
    """Map VECTOR_WIDTH values t[i] from `start_index` to c[0] + c[1] t + c[2] t^2 + c[3] t^3.

    The coefficients c start at table[indices[i]]. The arrays must be contiguous, and bounds are not
    checked.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table, indices, t = (
            context.make_array(array_type)(context, builder, array).data
            for array_type, array in zip(signature.args[:3], arguments, strict=False)
        )
        start_index = arguments[3]

        def get_vector_pointer(array: Any, start: Any, length: int) -> Any:
            llvm_type = ir.VectorType(ir.DoubleType(), length)
            return builder.bitcast(builder.gep(array, [start]), llvm_type.as_pointer())

        def shuffle_lanes(left: Any, right: Any, lanes: range) -> Any:
            order = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
            return builder.shuffle_vector(left, right, order)

        rows = []
        for lane in range(VECTOR_WIDTH):
            index = builder.load(
                builder.gep(indices, [builder.add(start_index, start_index.type(lane))])
            )
            rows.append(
                builder.load(
                    get_vector_pointer(table, builder.zext(index, start_index.type), 4), align=8
                )
            )
        while len(rows) > 2:
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [shuffle_lanes(left, right, range(2 * left.type.count)) for left, right in pairs]
        *lower, value = (
            shuffle_lanes(rows[0], rows[1], range(k, 4 * VECTOR_WIDTH, 4)) for k in range(4)
        )
        x = builder.load(get_vector_pointer(t, start_index, VECTOR_WIDTH), align=8)
        for coefficient in reversed(lower):
            product = builder.fmul(x, value, flags=["contract"])
            value = builder.fadd(coefficient, product, flags=["contract"])
        builder.store(value, get_vector_pointer(t, start_index, VECTOR_WIDTH), align=8)

    return types.none(table, indices, t, start_index), generate_code
