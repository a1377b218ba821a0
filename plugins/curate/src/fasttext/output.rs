//! From a text's vector to a score for each label.

use std::io;

use super::file::require;
use super::matrix::Matrix;

/// fastText adds this to each probability before it takes the logarithm, and reports the sum.
const FLOOR: f32 = 1e-5;

enum Loss {
    Softmax,
    /// Each label by itself: `ova` and `ns`.
    Sigmoid,
    /// `hs`. The two children of each inner node, root last. Nodes are numbered on from the labels.
    Tree(Vec<[usize; 2]>),
}

pub struct Output {
    weights: Matrix,
    loss: Loss,
}

/// Huffman's tree over labels that are sorted from common to rare.
fn tree(label_counts: &[i64]) -> Vec<[usize; 2]> {
    let (mut counts, mut children) = (label_counts.to_vec(), Vec::new());
    let (mut labels_left, mut next_inner) = (counts.len(), counts.len());
    for _ in 1..label_counts.len() {
        let pair = [(); 2].map(|()| {
            if labels_left > 0 && counts.get(next_inner).is_none_or(|inner| counts[labels_left - 1] < *inner) {
                labels_left -= 1;
                labels_left
            } else {
                next_inner += 1;
                next_inner - 1
            }
        });
        counts.push(counts[pair[0]].saturating_add(counts[pair[1]]));
        children.push(pair);
    }
    children
}

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// fastText looks it up in a table of 512 steps from -8 to 8.
fn stepped_sigmoid(x: f32) -> f32 {
    if x < -8.0 {
        0.0
    } else if x > 8.0 {
        1.0
    } else {
        sigmoid(((x + 8.0) * 32.0).floor() / 32.0 - 8.0)
    }
}

impl Output {
    pub fn new(weights: Matrix, loss: i32, label_counts: &[i64]) -> io::Result<Self> {
        require((1..=4).contains(&loss), "its loss is unknown")?;
        let loss = match loss {
            1 => Loss::Tree(tree(label_counts)),
            3 => Loss::Softmax,
            _ => Loss::Sigmoid,
        };
        Ok(Self { weights, loss })
    }

    pub fn scores(&self, vector: &[f32]) -> Vec<f32> {
        let labels = self.weights.rows();
        let logits: Vec<f32> = (0..labels).map(|row| self.weights.dot(row, vector)).collect();
        match &self.loss {
            Loss::Sigmoid => logits.iter().map(|logit| stepped_sigmoid(*logit) + FLOOR).collect(),
            Loss::Softmax => {
                let highest = logits.iter().copied().fold(f32::MIN, f32::max);
                let odds: Vec<f32> = logits.iter().map(|logit| (logit - highest).exp()).collect();
                let total: f32 = odds.iter().sum();
                odds.iter().map(|odds| odds / total + FLOOR).collect()
            }
            Loss::Tree(children) => {
                let mut scores = vec![1.0; labels + children.len()];
                for (inner, [left, right]) in children.iter().enumerate().rev() {
                    let (own, rightwards) = (scores[labels + inner], sigmoid(logits[inner]));
                    scores[*left] = own * (1.0 - rightwards + FLOOR);
                    scores[*right] = own * (rightwards + FLOOR);
                }
                scores.truncate(labels);
                scores
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_rarest_labels_are_joined_first() {
        assert_eq!(super::tree(&[9, 4, 2, 1]), [[3, 2], [4, 1], [5, 0]]);
    }
}
