// Iterators and collections, which inline many calls deep.
use std::collections::{BTreeMap, HashMap};

fn main() {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for word in std::env::args().flat_map(|a| a.split('/').map(str::to_lowercase).collect::<Vec<_>>()) {
        *counts.entry(word).or_default() += 1;
    }
    let mut by_count: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
    for (word, count) in &counts {
        by_count.entry(*count).or_default().push(word);
    }
    by_count.values_mut().for_each(|words| words.sort());
    println!("{:?}", by_count);
}
