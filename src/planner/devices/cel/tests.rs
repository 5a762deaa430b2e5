use proptest::prelude::*;

use super::*;
use crate::model::{Attribute, Capacity};

fn gpu() -> DeviceFacts {
    let attributes = vec![
        ("model".into(), Attribute::Text("H100-SXM".into())),
        ("index".into(), Attribute::Int(3)),
        ("healthy".into(), Attribute::Bool(true)),
        ("firmware".into(), Attribute::Version("1.10.2".into())),
        ("pci.example.com/root".into(), Attribute::Int(7)),
    ];
    let memory = Capacity {
        name: "memory".into(),
        amount: 80_000 << 30,
        policy: None,
    };
    DeviceFacts::new("gpu.example.com".into(), attributes, &[memory], false)
}

/// `A` and `C` stand for the driver's attributes and capacities.
fn verdict(text: &str) -> Outcome<bool> {
    let text = text
        .replace("A.", "device.attributes['gpu.example.com'].")
        .replace("C.", "device.capacity['gpu.example.com'].");
    let (verdict, cost) = Program::compile(&text)?.evaluate(&gpu());
    assert!((1..=COST_LIMIT).contains(&cost));
    verdict
}

/// Each line holds, and its negation does not.
fn assert_true(lines: &str) {
    for line in lines.lines() {
        assert_eq!(verdict(line), Ok(true), "{line}");
        assert_eq!(verdict(&format!("!({line})")), Ok(false), "{line}");
    }
}

fn on_a_small_stack(text: String) -> Outcome<bool> {
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    let thread = thread.spawn(move || verdict(&text)).unwrap();
    thread.join().unwrap()
}

#[test]
fn reads_a_device() {
    assert_true(
        "device.driver == 'gpu.example.com' && !device.allowMultipleAllocations
        A.model == 'H100-SXM' && A.index >= 3 && A.healthy && A.index != '3'
        device.attributes['pci.example.com'].root == 7
        device.attributes['other.com'].size() == 0 && !('other.com' in device.attributes)
        has(A.model) && !has(A.colour) && !has(device.capacity['other.com'].memory)
        'model' in device.attributes['gpu.example.com']
        A.?colour.orValue('red') == 'red' && A.?index.orValue(1 / 0) == 3
        A.?colour.or(A.?index).value() == 3 && !A.?colour.?shade.hasValue()
        [?A.?colour, ?A.?index] == [3] && {?'a': A.?colour} == {}
        cel.bind(i, A.index, cel.bind(i, i + 1, i == 4) && i == 3)
        type(A.model) == string && A.model.includes('H100-SXM')",
    );
}

#[test]
fn knows_quantities_and_versions() {
    assert_true(
        "C.memory.compareTo(quantity('80Gi')) == 0 && C.memory == quantity('81920Mi')
        C.memory.isGreaterThan(quantity('80G')) && C.memory.isLessThan(quantity('1Ei'))
        quantity('1').sub(2) == quantity('-1') && sign(quantity('-1n')) == -1
        quantity('1n').isLessThan(quantity('1u'))
        quantity('500m').add(quantity('1.5')).asInteger() == 2
        !quantity('500m').isInteger() && quantity('500m').asApproximateFloat() == 0.5
        isQuantity('1e3') && !isQuantity('1GB') && !isQuantity(' 1') && !isQuantity('--1')
        A.firmware.isGreaterThan(semver('1.9.0')) && A.firmware == semver('1.10.2+build')
        [A.firmware.major(), A.firmware.minor(), A.firmware.patch()] == [1, 10, 2]
        semver('1.0.0-rc.1').compareTo(semver('1.0.0')) == -1
        semver('v01.2', true) == semver('1.2.0') && !isSemver('v1.2') && isSemver('1', true)",
    );
}

#[test]
fn has_the_base_libraries() {
    assert_true(
        r"7 / 2 == 3 && -7 % 2 == -1 && 2u * 3u == 6 && 1.5 + 1.0 > 2 && (1 < 2 ? true : false)
        int('12') == 12 && int(2.9) == 2 && string(12) == '12' && double(1) == 1.0 && bool('t')
        A.model.lowerAscii().startsWith('h100') && A.model.endsWith('M') && A.model.contains('-')
        size('né') == 2 && 'née'.charAt(2) == 'e' && 'née'.substring(1, 2) == 'é'
        'éaba'.indexOf('a') == 1 && 'éaba'.indexOf('a', 2) == 3 && 'aba'.lastIndexOf('a', 1) == 0
        ' a '.trim() + 'b' == 'ab' && 'aaa'.replace('a', 'b', 2).upperAscii() == 'BBA'
        'a-b-c'.split('-', 2) == ['a', 'b-c'] && 'abc'.split('', 2).join('.') == 'a.bc'
        A.model.matches(r'^\w{1,32}-(SXM|PCIE)$') && !A.model.matches('^1') && 'é'.matches('^.$')
        A.model.find('[0-9]+') == '100' && 'a1b22'.findAll(r'\d+') == ['1', '22']
        A.index in [1, 3] && [1, 2].all(x, x > 0) && [1, 2].exists(i, x, i == 1 && x == 2)
        ![1, 1].exists_one(x, x == 1) && {'a': 1}.all(k, k == 'a') && {'a': 1}.all(k, v, v == 1)
        [1, 2, 3].filter(x, x > 1).map(x, x * 2) == [4, 6] && [1, 2].map(x, x > 1, -x) == [-2]
        [3, 1, 2].sort().isSorted() && [3, 1].min() == 1 && [3, 1].max() == 3 && [3, 1].sum() == 4
        [[1], [2, 1]].flatten().distinct().reverse().slice(0, 1) + [5] == [2, 5]
        sets.contains([1, 2], [2]) && !sets.intersects([1], [2]) && sets.equivalent([1, 1], [1])
        {'a': 1, 2: 2} == {2: 2, 'a': 1} && [1, 2].indexOf(2) == 1 && [1][?4].orValue(0) == 0",
    );
}

#[test]
fn an_error_counts_only_where_it_could_change_the_verdict() {
    assert_true(
        "A.colour == 'red' || true
        !(A.colour == 'red' && false)
        [0, 1].exists(x, 1 / x == 1)
        cel.bind(colour, A.colour, true)",
    );
}

#[test]
fn says_what_is_wrong_in_one_line() {
    for (text, complaint) in [
        ("A.colour == 'red' && true", "no such key \"colour\""),
        ("device.attributes['other.com'].model == 1", "no such key"),
        ("A.index", "gives int where a bool"),
        ("devices.driver == ''", "unknown variable \"devices\""),
        ("isURL('a')", "does not support the function isURL"),
        ("device.driver ==", "syntax error at 1:"),
        ("", "syntax error"),
        ("C.memory > 1", "> does not take (quantity, int)"),
        ("A.firmware == '1.10.2'", "(semver, string)"),
        ("quantity('a\\nb') == C.memory", "\"a b\" is not a quantity"),
        (
            "quantity('7Ei').add(quantity('7Ei')).asInteger() > 0",
            "overflows",
        ),
        ("9223372036854775807 + 1 > 0", "overflows"),
        ("1 % 0 == 0", "divides by zero"),
        ("'é'.substring(2) == ''", "out of range"),
        ("'a'.matches('(')", "not a regular expression"),
        ("[1.0, 0.0 / 0.0].sort() == []", "no order"),
        ("[1].all(1, true)", "needs a variable"),
    ] {
        let message = verdict(text).unwrap_err().to_string();
        assert!(message.contains(complaint), "{text}: {message}");
        assert!(!message.contains('\n'), "{message}");
    }
    assert_eq!(verdict(&" ".repeat(10_241)), Err(SelectorError::TooLong));
}

/// Binds `x` to `first`, and then to `step` again and again.
fn compounded(first: &str, step: &str) -> String {
    let steps = format!("cel.bind(x, {step}, ").repeat(30);
    format!("cel.bind(x, {first}, {steps} x == x {})", ")".repeat(30))
}

#[test]
fn a_runaway_expression_ends_at_the_limit() {
    let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
    let loops = |body: &str| format!("{ten}.all(i, ").repeat(12) + body + &")".repeat(12);
    for text in [
        loops("true"),
        loops("1 / 0 == 1") + " || true",
        loops("'a'.matches('a|(b{30}){30}')"),
        loops(r"'é'.matches(r'(?i)\pL')"),
        compounded("'ab'", "x + x"),
        compounded("[1]", "x + x"),
        compounded("[1]", "[x, x]"),
        compounded("1", "{1: x, 2: x}"),
        compounded("'ab'", "x.replace('', x)"),
        compounded("'abc'", "x.split('').join(x)"),
        compounded(ten, "x.map(i, x).flatten()"),
    ] {
        let verdict = on_a_small_stack(text.clone());
        assert_eq!(verdict, Err(SelectorError::TooCostly), "{text}");
    }
}

#[test]
fn a_huge_pattern_is_refused() {
    let nested = "(".repeat(500) + &")".repeat(500);
    for pattern in ["((a{999}){999}){999}", &"a?".repeat(4000), &nested] {
        let error = on_a_small_stack(format!("'a'.matches('{pattern}')")).unwrap_err();
        assert!(error.to_string().contains("regular expression"), "{error}");
    }
}

#[test]
fn no_nesting_overflows_the_stack() {
    for (open, close) in [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("dyn(", ")"),
        ("!(", ")"),
        ("1+", ""),
        ("", ".a"),
        ("", "[0]"),
        ("", ".trim()"),
        ("true?1:", ""),
        ("[1].all(x,", ")"),
        ("(", ""),
    ] {
        let nested = |depth: usize| format!("{}true{}", open.repeat(depth), close.repeat(depth));
        let deepest = on_a_small_stack(nested(10_230 / (open.len() + close.len())));
        assert_eq!(deepest, Err(SelectorError::TooDeep), "{open}{close}");
    }
    let deep_loops = "[1].all(x, true && !!(".repeat(20) + "true" + &"))".repeat(20);
    assert_eq!(on_a_small_stack(deep_loops), Ok(true));
    let deep_value = compounded("1", "[[[[[[[[x]]]]]]]]");
    assert_eq!(on_a_small_stack(deep_value), Err(SelectorError::TooDeep));
}

#[test]
fn a_long_flat_expression_is_fine() {
    let alternatives: Vec<_> = (0..200).rev().map(|i| format!("A.index=={i}")).collect();
    assert_eq!(on_a_small_stack(alternatives.join("||")), Ok(true));
    assert_eq!(on_a_small_stack("!".repeat(10_000) + "true"), Ok(true));
}

fn any_of(words: &'static str) -> impl Strategy<Value = String> {
    let words: Vec<_> = words.split_whitespace().map(String::from).collect();
    proptest::sample::select(words)
}

proptest! {
    #[test]
    fn no_text_panics(words in prop::collection::vec(any_of(
        r#"( ) [ ] { } . .? ? : , - ! + && in ' " ''' r b \ \u ` é 1 0x 1e 1u x has all device //"#
    ), 0..12)) {
        let _ = verdict(&words.concat());
    }

    #[test]
    fn no_arguments_panic(
        method in any_of("charAt substring indexOf lastIndexOf replace split join slice sort sum \
            findAll add sub asInteger distinct min"),
        arguments in prop::collection::vec(any_of(
            "'' 'é' 'aéb' 0 1 2 -1 9223372036854775807 [] [1,'é'] ['é','a'] quantity('7Ei')"
        ), 1..4),
    ) {
        let _ = verdict(&format!("({}).{method}({})", arguments[0], arguments[1..].join(",")));
    }
}
