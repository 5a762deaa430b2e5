//! From text to a tree of bounded depth, in which every name is known.

use cel::common::ast::{self, CallExpr, EntryExpr, IdedExpr, LiteralValue, operators};

use super::library::{self, Function};
use super::value::Value;
use super::{Outcome, SelectorError, excerpt};

const MAX_BYTES: usize = 10 * 1024;
const MAX_NESTING: u16 = 48;
const MAX_DEPTH: usize = 128;

/// The generated parser has large frames, so it gets a stack of its own. Only the pages that it
/// touches take memory.
const PARSER_STACK: usize = 64 << 20;

const TYPES: [&str; 8] = [
    "bool",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "uint",
];

#[derive(Debug)]
pub enum Expr {
    Literal(Value),
    /// By its place among the variables in scope, outermost first.
    Variable(usize),
    /// Each element, and whether it is optional.
    List(Vec<(Expr, bool)>),
    Map(Vec<(Expr, Expr, bool)>),
    /// A method's receiver is its first argument.
    Call(Function, Vec<Expr>),
    /// `&&` or `||`, by the operand's value that decides it.
    Logic(bool, Box<[Expr; 2]>),
    Conditional(Box<[Expr; 3]>),
    /// `orValue` if it unwraps, else `or`.
    Fallback(bool, Box<[Expr; 2]>),
    /// The value of a new variable, and what uses it.
    Bind(Box<[Expr; 2]>),
    Loop(Box<Loop>),
}

#[derive(Debug)]
pub struct Loop {
    pub fold: Fold,
    pub range: Expr,
    /// Whether it has two variables: the index or key, and the value.
    pub indexed: bool,
    pub filter: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    All,
    Exists,
    ExistsOne,
    Filter,
    Map,
}

pub fn compile(text: &str) -> Outcome<Expr> {
    if text.len() > MAX_BYTES {
        return Err(SelectorError::TooLong);
    }
    stacker::grow(PARSER_STACK, || {
        let parsed = parse(text)?;
        let mut scope = Scope {
            variables: vec!["device"],
            depth: 0,
        };
        scope.lower(&parsed)
    })
}

fn parse(text: &str) -> Outcome<IdedExpr> {
    // This environment expands no macros, which leaves them as plain calls.
    let parser = cel::Env::default().parser();
    let parser = parser.enable_ident_escape_syntax(true);
    let parsed = parser.max_recursion_depth(MAX_NESTING).parse(text);
    parsed.map_err(|failure| {
        let too_deep = |error: &cel::ParseError| error.msg.to_lowercase().contains("recursion");
        match failure.errors.first() {
            Some(first) if !failure.errors.iter().any(too_deep) => SelectorError::Syntax {
                line: first.pos.0,
                column: first.pos.1,
                message: excerpt(first.msg.trim_start_matches("Syntax error: ")),
            },
            _ => SelectorError::TooDeep,
        }
    })
}

struct Scope<'a> {
    variables: Vec<&'a str>,
    depth: usize,
}

impl<'a> Scope<'a> {
    fn lower(&mut self, parsed: &'a IdedExpr) -> Outcome<Expr> {
        if self.depth == MAX_DEPTH {
            return Err(SelectorError::TooDeep);
        }
        self.depth += 1;
        let lowered = match &parsed.expr {
            ast::Expr::Literal(value) => literal(value).map(Expr::Literal),
            ast::Expr::Ident(name) => self.variable(name),
            ast::Expr::Select(select) => self.select(operators::INDEX, select),
            ast::Expr::Call(call) => self.call(call),
            ast::Expr::List(list) => self.list(list),
            ast::Expr::Map(map) => self.map(map),
            _ => Err(unsupported("message literals")),
        };
        self.depth -= 1;
        lowered
    }

    fn variable(&self, name: &str) -> Outcome<Expr> {
        let variable = self.variables.iter().rposition(|own| *own == name);
        let type_name = || TYPES.into_iter().find(|own| *own == name);
        (variable.map(Expr::Variable))
            .or_else(|| type_name().map(|name| Expr::Literal(Value::Type(name))))
            .ok_or_else(|| SelectorError::UnknownVariable(excerpt(name)))
    }

    fn select(&mut self, function: &str, select: &'a ast::SelectExpr) -> Outcome<Expr> {
        let field = Expr::Literal(Value::text(&select.field));
        let arguments = vec![self.lower(&select.operand)?, field];
        Ok(Expr::Call(find(function)?, arguments))
    }

    fn list(&mut self, list: &'a ast::ListExpr) -> Outcome<Expr> {
        let elements = list.elements.iter().enumerate().map(|(index, element)| {
            Ok((self.lower(element)?, list.optional_indices.contains(&index)))
        });
        elements.collect::<Outcome<_>>().map(Expr::List)
    }

    fn map(&mut self, map: &'a ast::MapExpr) -> Outcome<Expr> {
        let entries = map.entries.iter().map(|entry| match &entry.expr {
            EntryExpr::MapEntry(own) => {
                Ok((self.lower(&own.key)?, self.lower(&own.value)?, own.optional))
            }
            EntryExpr::StructField(_) => Err(unsupported("message literals")),
        });
        entries.collect::<Outcome<_>>().map(Expr::Map)
    }

    fn call(&mut self, call: &'a CallExpr) -> Outcome<Expr> {
        let target = call.target.as_deref();
        let (name, target) = match target.and_then(identifier) {
            Some(space @ ("cel" | "math" | "optional" | "sets"))
                if !self.variables.contains(&space) =>
            {
                (format!("{space}.{}", call.func_name), None)
            }
            _ => (call.func_name.clone(), target),
        };
        let arguments: Vec<_> = target.into_iter().chain(&call.args).collect();
        Ok(match (name.as_str(), arguments.as_slice()) {
            (operators::LOGICAL_AND, [a, b]) => Expr::Logic(false, self.pair(a, b)?),
            (operators::LOGICAL_OR, [a, b]) => Expr::Logic(true, self.pair(a, b)?),
            (operators::CONDITIONAL, [test, a, b]) => {
                Expr::Conditional([self.lower(test)?, self.lower(a)?, self.lower(b)?].into())
            }
            ("orValue", [a, b]) => Expr::Fallback(true, self.pair(a, b)?),
            ("or", [a, b]) => Expr::Fallback(false, self.pair(a, b)?),
            ("cel.bind", [variable, value, body]) => {
                Expr::Bind([self.lower(value)?, self.within(&[variable], body)?].into())
            }
            ("has", [argument]) => match &argument.expr {
                ast::Expr::Select(select) => self.select("has", select)?,
                _ => return Err(SelectorError::Failed("has() needs a field, as in has(a.b)")),
            },
            ("all", [range, rest @ ..]) => self.fold(Fold::All, range, rest, None)?,
            ("exists", [range, rest @ ..]) => self.fold(Fold::Exists, range, rest, None)?,
            ("exists_one" | "existsOne", [range, rest @ ..]) => {
                self.fold(Fold::ExistsOne, range, rest, None)?
            }
            ("filter", [range, item, test]) => {
                self.fold(Fold::Filter, range, &[item, test], None)?
            }
            ("map", [range, item, filter, body]) => {
                self.fold(Fold::Map, range, &[item, body], Some(filter))?
            }
            ("transformList", [range, index, item, filter, body]) => {
                self.fold(Fold::Map, range, &[index, item, body], Some(filter))?
            }
            ("map" | "transformList", [range, rest @ ..]) => {
                self.fold(Fold::Map, range, rest, None)?
            }
            _ => {
                let function = find(&name)?;
                let lowered = arguments.into_iter().map(|argument| self.lower(argument));
                Expr::Call(function, lowered.collect::<Outcome<_>>()?)
            }
        })
    }

    fn pair(&mut self, a: &'a IdedExpr, b: &'a IdedExpr) -> Outcome<Box<[Expr; 2]>> {
        Ok([self.lower(a)?, self.lower(b)?].into())
    }

    /// `arguments` are one or two variables, and the body.
    fn fold(
        &mut self,
        fold: Fold,
        range: &'a IdedExpr,
        arguments: &[&'a IdedExpr],
        filter: Option<&'a IdedExpr>,
    ) -> Outcome<Expr> {
        let Some((body, variables @ ([_] | [_, _]))) = arguments.split_last() else {
            return Err(NEEDS_VARIABLE);
        };
        let filter = filter.map(|filter| self.within(variables, filter));
        Ok(Expr::Loop(Box::new(Loop {
            fold,
            range: self.lower(range)?,
            indexed: variables.len() == 2,
            filter: filter.transpose()?,
            body: self.within(variables, body)?,
        })))
    }

    fn within(&mut self, variables: &[&'a IdedExpr], body: &'a IdedExpr) -> Outcome<Expr> {
        let outer = self.variables.len();
        for variable in variables {
            let name = identifier(variable).ok_or(NEEDS_VARIABLE)?;
            self.variables.push(name);
        }
        let body = self.lower(body);
        self.variables.truncate(outer);
        body
    }
}

const NEEDS_VARIABLE: SelectorError =
    SelectorError::Failed("a macro needs a variable and an expression, as in list.all(x, x > 0)");

fn identifier(parsed: &IdedExpr) -> Option<&str> {
    match &parsed.expr {
        ast::Expr::Ident(name) => Some(name),
        _ => None,
    }
}

fn literal(literal: &LiteralValue) -> Outcome {
    Ok(match literal {
        LiteralValue::Null => Value::Null,
        LiteralValue::Boolean(value) => Value::Bool(*value.inner()),
        LiteralValue::Int(value) => Value::Int(*value.inner()),
        LiteralValue::UInt(value) => Value::Uint(*value.inner()),
        LiteralValue::Double(value) => Value::Double(*value.inner()),
        LiteralValue::String(text) => Value::text(text.inner()),
        LiteralValue::Bytes(_) => return Err(unsupported("bytes")),
    })
}

fn find(name: &str) -> Outcome<Function> {
    library::find(name).ok_or_else(|| unsupported(&format!("the function {name}")))
}

fn unsupported(what: &str) -> SelectorError {
    SelectorError::Unsupported(excerpt(what))
}
