//! Where the terms of a product's sums lie in a row of its left operand.

/// So many terms in a row take one offset, which spares the loop of a tile a tenth of its time.
pub const RUN: usize = 8;

/// The terms in the order in which they are summed: runs of neighbours first, and then the others.
#[derive(Default)]
pub struct Depth {
    pub(crate) runs: Vec<isize>,
    pub(crate) singles: Vec<isize>,
}

impl Depth {
    pub fn contiguous(len: usize) -> Self {
        let in_runs = (len / RUN * RUN) as isize;
        Self { runs: (0..in_runs).step_by(RUN).collect(), singles: (in_runs..len as isize).collect() }
    }

    /// Also gives the position in `offsets` of each term, in the order that the right operand's rows must have.
    pub fn reordered(offsets: &[isize]) -> (Self, Vec<usize>) {
        let (mut depth, mut order, mut last) = (Self::default(), Vec::new(), Vec::new());
        let mut position = 0;
        for neighbours in offsets.chunk_by(|a, b| a + 1 == *b) {
            let (runs, singles) = neighbours.as_chunks::<RUN>();
            depth.runs.extend(runs.iter().map(|run| run[0]));
            depth.singles.extend(singles);
            order.extend(position..position + runs.len() * RUN);
            position += neighbours.len();
            last.extend(position - singles.len()..position);
        }
        order.append(&mut last);
        (depth, order)
    }

    #[expect(clippy::len_without_is_empty, reason = "a product without terms is never computed")]
    pub fn len(&self) -> usize {
        self.runs.len() * RUN + self.singles.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_of_each_run_comes_last() {
        let offsets: Vec<isize> = (0..9).chain(100..109).collect();
        let (depth, order) = Depth::reordered(&offsets);
        assert_eq!((depth.runs, depth.singles), (vec![0, 100], vec![8, 108]));
        assert_eq!(order, (0..8).chain(9..17).chain([8, 17]).collect::<Vec<_>>());
    }
}
