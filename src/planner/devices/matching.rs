//! Gives each of several takers a device of its own, by augmenting paths.
//!
//! This ignores constraints and counters, so it proves only "no". But it does so in polynomial time
//! where enumeration would take forever, and its "yes" is the best guess to start from.

/// `wants[i]` lists the devices, each below `devices`, that taker `i` accepts. Returns each device's
/// taker, or `None` if some taker must go without.
pub fn assign(wants: &[&[usize]], devices: usize) -> Option<Vec<Option<usize>>> {
    let mut takers = vec![None; devices];
    (0..wants.len())
        .all(|taker| seat(taker, wants, &mut takers, &mut vec![false; devices]))
        .then_some(takers)
}

fn seat(
    taker: usize,
    wants: &[&[usize]],
    takers: &mut [Option<usize>],
    asked: &mut [bool],
) -> bool {
    let free = wants[taker]
        .iter()
        .copied()
        .find(|device| takers[*device].is_none());
    let found = free.or_else(|| {
        wants[taker].iter().copied().find(|&device| {
            !std::mem::replace(&mut asked[device], true)
                && takers[device].is_some_and(|other| seat(other, wants, takers, asked))
        })
    });
    found
        .inspect(|device| takers[*device] = Some(taker))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_taker_moves_aside_but_none_is_seated_twice() {
        assert_eq!(
            assign(&[&[0, 1], &[0, 2], &[2]], 3),
            Some(vec![Some(1), Some(0), Some(2)])
        );
        assert_eq!(assign(&[&[0, 1], &[0], &[0, 1]], 3), None);
    }
}
