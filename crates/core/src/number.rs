//! JSON numbers, which keep every digit that they came with.

use std::cmp::Ordering;

use serde_json::{Number, Value};

/// Whether `test` holds of how `a` compares with `b`. It must hold of the numbers as they are
/// written, and also as a server that uses 64-bit floats for fractions would read them.
pub fn holds(a: &Number, test: fn(Ordering) -> bool, b: &Number) -> bool {
    test(Decimal::of(a).compare(&Decimal::of(b))) && compare_rounded(a, b).is_some_and(test)
}

/// Equality, in which 1, 1.0 and 1e0 are one number.
pub fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => holds(a, Ordering::is_eq, b),
        _ => a == b,
    }
}

/// What an amount costs a budget, which is never less than it says. None if it is negative, which
/// would refill the budget, or beyond any float.
pub fn cost(amount: &Number) -> Option<f64> {
    let (exact, float) = (Decimal::of(amount), amount.as_f64().filter(|_| !is_negative(amount))?);
    let is_short = exact.compare(&Decimal::of(&Number::from_f64(float)?)).is_gt();
    Some(if is_short { float.next_up() } else { float })
}

/// One spelling for `1.5`, `1.50` and `15e-1`, for what is compared as text. No digit is lost.
pub fn canonical(number: &Number) -> Number {
    let is_integer = !number.as_str().contains(['.', 'e', 'E']);
    let float = (!is_integer).then(|| exact_float(number)).flatten();
    float.unwrap_or_else(|| number.clone())
}

/// Whether 64 bits hold all that it says.
pub fn is_ordinary(number: &Number) -> bool {
    number.is_u64() || number.is_i64() || exact_float(number).is_some()
}

/// A float that `step` takes past the number, to one side. None if such a float could be whole
/// where the number isn't, or if there is none.
pub fn neighbour(number: &Number, step: fn(f64) -> f64) -> Option<Number> {
    let (float, exact) = (step(number.as_f64()?), Decimal::of(number));
    let is_whole = usize::try_from(exact.point).is_ok_and(|point| point >= exact.digits.len());
    Number::from_f64(float).filter(|_| is_whole || float.abs() < 1e15)
}

/// Whether some number in it, at any depth, passes.
pub fn any(value: &Value, test: &impl Fn(&Number) -> bool) -> bool {
    match value {
        Value::Number(number) => test(number),
        Value::Array(items) => items.iter().any(|item| any(item, test)),
        Value::Object(map) => map.values().any(|item| any(item, test)),
        _ => false,
    }
}

/// Replaces each number, at any depth.
pub fn replace<T: Into<Value>>(value: &mut Value, with: &impl Fn(&Number) -> T) {
    match value {
        Value::Number(number) => *value = with(number).into(),
        Value::Array(items) => items.iter_mut().for_each(|item| replace(item, with)),
        Value::Object(map) => map.values_mut().for_each(|item| replace(item, with)),
        _ => {}
    }
}

fn is_negative(number: &Number) -> bool {
    Decimal::of(number).sign.is_lt()
}

/// The shortest spelling of its float, if that says the same.
fn exact_float(number: &Number) -> Option<Number> {
    let float = Number::from_f64(number.as_f64()?)?;
    Decimal::of(number).compare(&Decimal::of(&float)).is_eq().then_some(float)
}

/// Integers stay exact: as floats, large ids would collide.
fn compare_rounded(a: &Number, b: &Number) -> Option<Ordering> {
    let whole = |number: &Number| {
        let float = || number.as_f64().filter(|x| x.fract() == 0.0 && x.abs() < 1e38);
        number.as_i128().or_else(|| float().map(|x| x as i128))
    };
    match (whole(a), whole(b)) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => a.as_f64()?.partial_cmp(&b.as_f64()?),
    }
}

/// `0.DIGITS` times ten to the `point`. The digits neither start nor end with a zero. An exponent
/// is never multiplied out, so a huge one costs nothing.
struct Decimal {
    sign: Ordering,
    point: i128,
    digits: String,
}

impl Decimal {
    fn of(number: &Number) -> Self {
        let text = number.as_str();
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        let limit = if exponent.starts_with('-') { i64::MIN } else { i64::MAX };
        let exponent = i128::from(exponent.parse().unwrap_or(limit));
        let point = exponent + significant.len() as i128 - fraction.len() as i128;
        let digits = significant.trim_end_matches('0').to_owned();
        match (digits.is_empty(), text.starts_with('-')) {
            (true, _) => Self { sign: Ordering::Equal, point: 0, digits },
            (false, true) => Self { sign: Ordering::Less, point, digits },
            (false, false) => Self { sign: Ordering::Greater, point, digits },
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        let size = (self.point, &self.digits).cmp(&(other.point, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign.is_lt() { size.reverse() } else { size })
    }
}
