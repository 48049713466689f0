//! Evaluating an expression, step by counted step.

use std::rc::Rc;

use jmespath::ast::{Ast, Comparator};

use super::item::{Item, Members};
use super::{Result, SelectError, functions};
use crate::json::Kind;

const MAX_STEPS: usize = 32 << 20;
/// Making room for a value counts as so many steps, which bounds the memory too.
pub const STEPS_PER_ITEM: usize = 8;

pub struct Evaluator {
    steps_left: usize,
}

/// Finds what is wrong whatever the reply is.
pub fn check(node: &Ast) -> Result<()> {
    match node {
        Ast::Function { name, args, .. } => functions::check(name, args).and_then(|()| args.iter().try_for_each(check)),
        Ast::Slice { step: 0, .. } => Err(SelectError::Invalid("has a slice with a step of 0".into())),
        Ast::Comparison { lhs, rhs, .. }
        | Ast::Projection { lhs, rhs, .. }
        | Ast::And { lhs, rhs, .. }
        | Ast::Or { lhs, rhs, .. }
        | Ast::Subexpr { lhs, rhs, .. }
        | Ast::Condition { predicate: lhs, then: rhs, .. } => check(lhs).and_then(|()| check(rhs)),
        Ast::Expref { ast: node, .. }
        | Ast::Flatten { node, .. }
        | Ast::Not { node, .. }
        | Ast::ObjectValues { node, .. } => check(node),
        Ast::MultiList { elements, .. } => elements.iter().try_for_each(check),
        Ast::MultiHash { elements, .. } => elements.iter().try_for_each(|pair| check(&pair.value)),
        Ast::Identity { .. } | Ast::Field { .. } | Ast::Index { .. } | Ast::Literal { .. } | Ast::Slice { .. } => {
            Ok(())
        }
    }
}

impl Evaluator {
    /// For a reply of so many bytes.
    pub fn for_size(size: usize) -> Self {
        Self { steps_left: (100_000 + 32 * size).min(MAX_STEPS) }
    }

    pub fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps_left = self.steps_left.checked_sub(steps).ok_or(SelectError::Exploded)?;
        Ok(())
    }

    pub fn steps_left(&self) -> usize {
        self.steps_left
    }

    fn gather<T>(&mut self, all: impl Iterator<Item = T>) -> Result<Vec<T>> {
        all.map(|one| self.spend(STEPS_PER_ITEM).map(|()| one)).collect()
    }

    /// `None` for anything but an array.
    pub fn elements<'a>(&mut self, item: &Item<'a>) -> Result<Option<Vec<Item<'a>>>> {
        match item {
            Item::Part(value) if value.kind() == Kind::Array => self.gather(value.elements().map(Item::from)).map(Some),
            Item::List(items) => self.gather(items.iter().cloned()).map(Some),
            _ => Ok(None),
        }
    }

    /// `None` for anything but an object.
    pub fn members<'a>(&mut self, item: &Item<'a>) -> Result<Option<Members<'a>>> {
        let members = match item {
            Item::Part(value) if value.is_object() => {
                self.gather(value.members().filter_map(|(key, one)| Some((key.as_str()?, one.into()))))?
            }
            Item::Map(members) => self.gather(members.iter().cloned())?,
            _ => return Ok(None),
        };
        self.spend(members.iter().map(|(key, _)| key.len()).sum())?;
        Ok(Some(members))
    }

    pub fn eval<'a>(&mut self, node: &Ast, item: &Item<'a>) -> Result<Item<'a>> {
        self.spend(1)?;
        Ok(match node {
            Ast::Identity { .. } => item.clone(),
            Ast::Literal { value, .. } => {
                let literal = Item::from(&**value);
                self.spend(if value.is_array() || value.is_object() {
                    value.to_string().len()
                } else {
                    literal.scalar_len() / 8
                })?;
                literal
            }
            Ast::Field { name, .. } => self.field(item, name)?,
            Ast::Subexpr { lhs, rhs, .. } => {
                let left = self.eval(lhs, item)?;
                self.eval(rhs, &left)?
            }
            Ast::Index { idx, .. } => {
                let pick = |all: Vec<Item<'a>>| {
                    all.get(if *idx < 0 { all.len().checked_add_signed(*idx as isize)? } else { *idx as usize })
                        .cloned()
                };
                self.elements(item)?.and_then(pick).unwrap_or(Item::Null)
            }
            Ast::Slice { start, stop, step, .. } => {
                self.elements(item)?.map_or(Item::Null, |all| Item::list(slice(&all, *start, *stop, *step)))
            }
            Ast::Or { lhs, rhs, .. } | Ast::And { lhs, rhs, .. } => match self.eval(lhs, item)? {
                left if left.is_truthy() == matches!(node, Ast::Or { .. }) => left,
                _ => self.eval(rhs, item)?,
            },
            Ast::Not { node, .. } => Item::Bool(!self.eval(node, item)?.is_truthy()),
            Ast::Condition { predicate, then, .. } => match self.eval(predicate, item)?.is_truthy() {
                true => self.eval(then, item)?,
                false => Item::Null,
            },
            Ast::Comparison { comparator, lhs, rhs, .. } => {
                let (left, right) = (self.eval(lhs, item)?, self.eval(rhs, item)?);
                self.compare(comparator, &left, &right)?
            }
            Ast::ObjectValues { node, .. } => {
                let object = self.eval(node, item)?;
                self.members(&object)?
                    .map_or(Item::Null, |all| Item::list(all.into_iter().map(|(_, one)| one).collect()))
            }
            Ast::Projection { lhs, rhs, .. } => self.each(lhs, item, |evaluator, one| {
                Ok(Vec::from_iter(Some(evaluator.eval(rhs, &one)?).filter(|one| !one.is_null())))
            })?,
            Ast::Flatten { node, .. } => {
                self.each(node, item, |evaluator, one| Ok(evaluator.elements(&one)?.unwrap_or_else(|| vec![one])))?
            }
            Ast::MultiList { .. } | Ast::MultiHash { .. } if item.is_null() => Item::Null,
            Ast::MultiList { elements, .. } => {
                self.spend(STEPS_PER_ITEM * elements.len())?;
                Item::list(elements.iter().map(|node| self.eval(node, item)).collect::<Result<_>>()?)
            }
            Ast::MultiHash { elements, .. } => {
                self.spend(elements.iter().map(|pair| 2 * STEPS_PER_ITEM + pair.key.len() / 4).sum())?;
                let members = elements.iter().map(|pair| Ok((pair.key.clone().into(), self.eval(&pair.value, item)?)));
                Item::Map(Rc::new(functions::last_of_each(members.collect::<Result<_>>()?)))
            }
            Ast::Function { name, args, .. } => functions::call(self, name, args, item)?,
            Ast::Expref { .. } => return Err(SelectError::Invalid("has `&` where no function takes one".into())),
        })
    }

    /// All that `each` makes of the elements of the array that `node` gives.
    fn each<'a>(
        &mut self,
        node: &Ast,
        item: &Item<'a>,
        each: impl Fn(&mut Self, Item<'a>) -> Result<Vec<Item<'a>>>,
    ) -> Result<Item<'a>> {
        let array = self.eval(node, item)?;
        let Some(elements) = self.elements(&array)? else { return Ok(Item::Null) };
        let mut all = Vec::new();
        for element in elements {
            all.append(&mut each(self, element)?);
        }
        Ok(Item::list(all))
    }

    fn field<'a>(&mut self, item: &Item<'a>, name: &str) -> Result<Item<'a>> {
        let (size, found) = match item {
            Item::Part(value) => (value.members().count(), value.get(name).map(Item::from)),
            Item::Map(members) => {
                (members.len(), members.iter().find(|(key, _)| key == name).map(|(_, one)| one.clone()))
            }
            _ => (0, None),
        };
        self.spend(size)?;
        Ok(found.unwrap_or(Item::Null))
    }

    fn compare<'a>(&mut self, comparator: &Comparator, left: &Item<'a>, right: &Item<'a>) -> Result<Item<'a>> {
        let holds = match comparator {
            Comparator::Equal => return self.are_equal(left, right, 0).map(Item::Bool),
            Comparator::NotEqual => return self.are_equal(left, right, 0).map(|are_equal| Item::Bool(!are_equal)),
            Comparator::LessThan => std::cmp::Ordering::is_lt,
            Comparator::LessThanEqual => std::cmp::Ordering::is_le,
            Comparator::GreaterThan => std::cmp::Ordering::is_gt,
            Comparator::GreaterThanEqual => std::cmp::Ordering::is_ge,
        };
        self.spend((left.scalar_len() + right.scalar_len()) / 8)?;
        // Null, as JMESPath has it, would pass for "no order is above 5" where amounts are strings.
        let is_figure =
            |item: &Item<'_>| item.as_str().is_some_and(|text| text.starts_with(|c: char| c.is_ascii_digit()));
        if [(left, right), (right, left)].iter().any(|(one, other)| is_figure(one) && other.kind() == Kind::Number) {
            let advice = "compares a string with a number: write version < '5.1', or to_number(amount) < `5`";
            return Err(SelectError::Invalid(advice.into()));
        }
        Ok(left.order(right).map_or(Item::Null, |order| Item::Bool(holds(order))))
    }

    pub fn are_equal<'a>(&mut self, left: &Item<'a>, right: &Item<'a>, depth: usize) -> Result<bool> {
        const MAX_DEPTH: usize = 128;
        self.spend(1 + (left.scalar_len() + right.scalar_len()) / 8)?;
        let pairs = match left.kind() {
            _ if depth > MAX_DEPTH => return Err(SelectError::TooDeep),
            kind if kind != right.kind() => return Ok(false),
            Kind::Null | Kind::Bool => return Ok(left.is_truthy() == right.is_truthy()),
            Kind::String => return Ok(left.as_str() == right.as_str()),
            Kind::Number => return Ok(left.order(right).is_some_and(|order| order.is_eq())),
            Kind::Array => [self.elements(left)?, self.elements(right)?],
            Kind::Object => [self.members(left)?, self.members(right)?].map(|members| members.map(by_key)),
        };
        let [Some(left), Some(right)] = pairs else { return Ok(false) };
        for (left, right) in left.iter().zip(&right) {
            if !self.are_equal(left, right, depth + 1)? {
                return Ok(false);
            }
        }
        Ok(left.len() == right.len())
    }
}

/// Each key and then its value, in the order of the keys.
fn by_key(mut members: Members<'_>) -> Vec<Item<'_>> {
    members.sort_by(|a, b| a.0.cmp(&b.0));
    members.into_iter().flat_map(|(key, value)| [Item::text(&key), value]).collect()
}

fn slice<T: Clone>(all: &[T], start: Option<i32>, stop: Option<i32>, step: i32) -> Vec<T> {
    let (len, stride) = (all.len() as i64, step.unsigned_abs().max(1) as usize);
    let (first, last) = if step > 0 { (0, len) } else { (len - 1, -1) };
    let place = |given: Option<i32>, default| {
        given
            .map(i64::from)
            .map_or(default, |at| if at < 0 { at + len } else { at }.clamp(first.min(last), first.max(last)))
    };
    let (start, stop) = (place(start, first), place(stop, last));
    let places: Vec<_> = if step > 0 {
        (start..stop).step_by(stride).collect()
    } else {
        (stop + 1..=start).rev().step_by(stride).collect()
    };
    places.into_iter().filter_map(|at| all.get(at as usize).cloned()).collect()
}
