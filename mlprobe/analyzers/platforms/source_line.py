"""Takes a line of the user's apart, so that a remedy can be written with the user's own names."""

import ast


def statement_in(source: str) -> ast.stmt | None:
    """If the line is one whole statement, with none of it masked."""
    if "***" in source:
        return None
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        return None
    return statements[0] if len(statements) == 1 else None


def whole_call(source: str) -> ast.Call | None:
    """If the line is one call whose result nothing keeps."""
    match statement_in(source):
        case ast.Expr(ast.Call() as call):
            return call
    return None


def arguments_of(call: ast.Call) -> list[str]:
    return [ast.unparse(argument) for argument in (*call.args, *call.keywords)]


def called_name(call: ast.Call) -> str:
    """`predict`, for `self.model.predict(x)`."""
    return ast.unparse(call.func).rpartition(".")[2]
