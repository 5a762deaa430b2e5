//! The interpreter: variables, control flow and loops.

use super::compile::{Expr, Fold, Loop};
use super::library::Function;
use super::meter::Meter;
use super::value::{Items, Value, sorted_entries};
use super::{Outcome, SelectorError};

/// What it costs to word an error that the expression then ignores.
const ERROR_COST: usize = 10;

pub struct Evaluation {
    /// An error in what `cel.bind` binds counts only where the variable is read.
    variables: Vec<Outcome>,
    meter: Meter,
}

impl Evaluation {
    pub fn new(device: Value) -> Self {
        Self {
            variables: vec![Ok(device)],
            meter: Meter::default(),
        }
    }

    pub fn spent(&self) -> u64 {
        self.meter.spent()
    }

    fn run(&mut self, expr: &Expr) -> Outcome {
        self.meter.charge(1)?;
        match expr {
            Expr::Literal(value) => Ok(value.clone()),
            Expr::Variable(place) => self.variables[*place].clone(),
            Expr::List(elements) => self.list(elements),
            Expr::Map(entries) => self.map(entries),
            Expr::Call(function, arguments) => self.call(*function, arguments),
            Expr::Logic(decisive, operands) => self.decide(*decisive, operands.iter(), Self::test),
            Expr::Conditional(parts) => {
                let [test, then, otherwise] = &**parts;
                let chosen = if self.test(test)? { then } else { otherwise };
                self.run(chosen)
            }
            Expr::Fallback(unwrap, parts) => match self.optional(&parts[0])? {
                Some(value) if *unwrap => Ok(value),
                Some(value) => Value::optional(Some(value), &mut self.meter),
                None => self.run(&parts[1]),
            },
            Expr::Bind(parts) => self.bind(&parts[0], &parts[1]),
            Expr::Loop(each) => self.fold(each),
        }
    }

    pub fn test(&mut self, expr: &Expr) -> Outcome<bool> {
        self.run(expr).and_then(boolean)
    }

    fn optional(&mut self, expr: &Expr) -> Outcome<Option<Value>> {
        match self.run(expr)? {
            Value::Optional(items) => Ok(items.first().cloned()),
            _ => Err(SelectorError::Failed(
                "a value is not optional; read it with .?",
            )),
        }
    }

    fn element(&mut self, expr: &Expr, optional: bool) -> Outcome<Option<Value>> {
        if optional {
            self.optional(expr)
        } else {
            self.run(expr).map(Some)
        }
    }

    fn list(&mut self, elements: &[(Expr, bool)]) -> Outcome {
        let mut values = Vec::new();
        for (element, optional) in elements {
            values.extend(self.element(element, *optional)?);
        }
        Value::list(values, &mut self.meter)
    }

    fn map(&mut self, entries: &[(Expr, Expr, bool)]) -> Outcome {
        let mut values = Vec::new();
        for (key, value, optional) in entries {
            let key = self.run(key)?;
            if key.whole().is_none() && !matches!(key, Value::Bool(_) | Value::Text(_)) {
                return Err(SelectorError::arguments("a map's key", &[key]));
            }
            self.meter.charge(key.weight())?;
            values.extend(self.element(value, *optional)?.map(|value| (key, value)));
        }
        Items::new(sorted_entries(values), &mut self.meter).map(Value::Map)
    }

    fn call(&mut self, function: Function, arguments: &[Expr]) -> Outcome {
        let mut values = Vec::new();
        for argument in arguments {
            values.push(self.run(argument)?);
        }
        function.call(&values, &mut self.meter)
    }

    fn bind(&mut self, value: &Expr, body: &Expr) -> Outcome {
        let value = self.run(value);
        if value.is_err() {
            self.meter.charge(ERROR_COST)?;
        }
        self.variables.push(value);
        let result = self.run(body);
        self.variables.pop();
        result
    }

    /// One decisive operand settles it, even if another is an error.
    fn decide<T>(
        &mut self,
        decisive: bool,
        operands: impl Iterator<Item = T>,
        mut test: impl FnMut(&mut Self, T) -> Outcome<bool>,
    ) -> Outcome {
        let mut undecided = Ok(Value::Bool(!decisive));
        for operand in operands {
            match test(self, operand) {
                Ok(value) if value == decisive => return Ok(Value::Bool(decisive)),
                Ok(_) => {}
                Err(error) => {
                    self.meter.charge(ERROR_COST)?;
                    undecided = undecided.and(Err(error));
                }
            }
        }
        undecided
    }

    fn fold(&mut self, each: &Loop) -> Outcome {
        let range = self.run(&each.range)?;
        let turns = turns(&range, each.indexed)?;
        if matches!(each.fold, Fold::All | Fold::Exists) {
            return self.decide(each.fold == Fold::Exists, turns, |this, turn| {
                this.within(&turn, &each.body).and_then(boolean)
            });
        }
        let mut kept = Vec::new();
        for turn in turns {
            if let Some(filter) = &each.filter
                && !self.within(&turn, filter).and_then(boolean)?
            {
                continue;
            }
            let value = self.within(&turn, &each.body)?;
            if each.fold == Fold::Map {
                kept.push(value);
            } else if boolean(value)? {
                kept.push(turn.1);
            }
        }
        if each.fold == Fold::ExistsOne {
            return Ok(Value::Bool(kept.len() == 1));
        }
        Value::list(kept, &mut self.meter)
    }

    fn within(&mut self, (index, item): &Turn, body: &Expr) -> Outcome {
        let outer = self.variables.len();
        let values = index.iter().chain([item]).cloned();
        self.variables.extend(values.map(Ok));
        let result = self.run(body);
        self.variables.truncate(outer);
        result
    }
}

/// The variables of one turn of a loop.
type Turn = (Option<Value>, Value);

fn turns(range: &Value, indexed: bool) -> Outcome<Box<dyn Iterator<Item = Turn> + '_>> {
    Ok(match range {
        Value::List(items) => Box::new(
            (items.iter().enumerate())
                .map(move |(index, item)| (indexed.then(|| Value::count(index)), item.clone())),
        ),
        Value::Map(items) | Value::Domains(items) => {
            Box::new(items.entries().map(move |(key, value)| {
                let item = if indexed { value } else { key };
                (indexed.then(|| key.clone()), item.clone())
            }))
        }
        other => {
            return Err(SelectorError::arguments(
                "a loop",
                std::slice::from_ref(other),
            ));
        }
    })
}

fn boolean(value: Value) -> Outcome<bool> {
    match value {
        Value::Bool(value) => Ok(value),
        other => Err(SelectorError::NotBool(other.type_name())),
    }
}
