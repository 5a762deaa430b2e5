//! Kubernetes quantities, parsed exactly, without floating point.

use super::{Amount, CPU};

/// Kubernetes caps quantities at this many whole units.
const MAX_UNITS: Amount = i64::MAX as Amount;

/// The largest quantity, in thousandths.
pub const MAX_MILLIS: Amount = MAX_UNITS * 1000;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum QuantityError {
    #[error("it is not a quantity such as 500m, 2 or 64Gi")]
    Malformed,
    #[error("it is negative")]
    Negative,
    #[error("it is larger than 2^63 - 1")]
    TooLarge,
}

/// Parses a quantity into thousandths of its unit, rounding up as the API server does.
pub fn parse_millis(text: &str) -> Result<Amount, QuantityError> {
    parse_scaled(text, 3)
}

/// Parses a quantity, times ten to the power of `decimals`, rounding up. A result above
/// [`MAX_MILLIS`] is too large, whatever `decimals` is.
pub fn parse_scaled(text: &str, decimals: i64) -> Result<Amount, QuantityError> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let number_end = unsigned
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(number_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return Err(QuantityError::Malformed);
    }
    let (power_of_two, power_of_ten) = scale(suffix).ok_or(QuantityError::Malformed)?;

    // Where the decimal point falls among the digits, once the value is scaled.
    let point = whole.len() as i64 + i64::from(power_of_ten) + decimals;
    let digits = whole
        .bytes()
        .chain(fraction.bytes())
        .map(|digit| Amount::from(digit - b'0'));
    let scaled = round_up(
        digits,
        (whole.len() + fraction.len()) as i64,
        point,
        1 << power_of_two,
    );
    match scaled.filter(|scaled| *scaled <= MAX_MILLIS) {
        Some(0) => Ok(0),
        _ if text.starts_with('-') => Err(QuantityError::Negative),
        scaled => scaled.ok_or(QuantityError::TooLarge),
    }
}

/// Converts thousandths to the model's unit for that resource, rounding up.
pub fn in_model_units(resource: &str, millis: Amount) -> Amount {
    if resource == CPU {
        millis
    } else {
        (millis + 999) / 1000
    }
}

/// The powers of two and of ten that a suffix stands for.
fn scale(suffix: &str) -> Option<(u32, i32)> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let decimal = DECIMAL
        .iter()
        .zip((-9..).step_by(3))
        .map(|(name, power)| (*name, (0, power)));
    let binary = BINARY
        .iter()
        .zip((10..).step_by(10))
        .map(|(name, power)| (*name, (power, 0)));
    match decimal.chain(binary).find(|(name, _)| *name == suffix) {
        Some((_, scale)) => Some(scale),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

/// The `count` digits with a decimal point after `point` of them, times `factor`, rounded up.
/// `None` on overflow.
fn round_up(
    digits: impl DoubleEndedIterator<Item = Amount> + Clone,
    count: i64,
    point: i64,
    factor: Amount,
) -> Option<Amount> {
    // Beyond this many zeros, all of 128 bits is shifted out or overflows.
    const MAX_ZEROS: i64 = 40;
    let zeros = |n: i64| std::iter::repeat_n(0, n.clamp(0, MAX_ZEROS) as usize);
    let before = point.clamp(0, count);

    let mut whole = digits
        .clone()
        .take(before as usize)
        .chain(zeros(point - count));
    let whole = whole.try_fold(0, |value: Amount, digit| {
        value.checked_mul(10)?.checked_add(digit)
    })?;

    // Long multiplication from the last digit: only the carry and whether anything is left matter.
    let fraction = digits
        .rev()
        .take((count - before) as usize)
        .chain(zeros(-point));
    let (carry, inexact) = fraction.fold((0, false), |(carry, inexact), digit| {
        let product = digit * factor + carry;
        (product / 10, inexact || product % 10 != 0)
    });
    whole
        .checked_mul(factor)?
        .checked_add(carry + Amount::from(inexact))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling() {
        let cases: &[(&str, Amount)] = &[
            ("0", 0),
            ("-0", 0),
            ("0e999999999", 0),
            ("2", 2000),
            ("+2", 2000),
            ("007", 7000),
            ("2.", 2000),
            (".5", 500),
            ("0.1", 100),
            ("100m", 100),
            ("1500u", 2),
            ("1n", 1),
            ("1e-999999999", 1),
            ("1k", 1_000_000),
            ("129M", 129_000_000_000),
            ("129e6", 129_000_000_000),
            ("129E+6", 129_000_000_000),
            ("12e-1", 1200),
            ("1G", 1_000_000_000_000),
            ("1T", 10i128.pow(15)),
            ("1P", 10i128.pow(18)),
            ("1E", 10i128.pow(21)),
            ("1Ki", 1_024_000),
            ("123Mi", 128_974_848_000),
            ("1.5Gi", 1_610_612_736_000),
            ("0.1Gi", 107_374_182_400),
            ("0.0000001Ki", 1),
            ("1Ti", 1000 << 40),
            ("1Pi", 1000 << 50),
            ("7Ei", 7000 << 60),
            ("9007199254740993", 9_007_199_254_740_993_000),
            ("1.000000000000000000000000000000000000000000000001", 1001),
            ("9223372036854775807", MAX_MILLIS),
        ];
        for (text, millis) in cases {
            assert_eq!(parse_millis(text), Ok(*millis), "{text}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        for text in [
            "", "Gi", ".", "1.2.3", "1 Gi", "1K", "1gi", "1e", "1e1.5", "--1", "1,5", "١",
        ] {
            assert_eq!(parse_millis(text), Err(QuantityError::Malformed), "{text}");
        }
        for text in [
            "8Ei",
            "1e19",
            "9223372036854775808",
            "1e2147483647",
            &"9".repeat(500),
        ] {
            assert_eq!(parse_millis(text), Err(QuantityError::TooLarge), "{text}");
        }
        assert_eq!(parse_millis("-1m"), Err(QuantityError::Negative));
    }

    #[test]
    fn only_cpu_keeps_its_thousandths() {
        assert_eq!(in_model_units("cpu", 1500), 1500);
        assert_eq!(in_model_units("memory", 1500), 2);
    }
}
