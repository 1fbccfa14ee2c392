// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {Math} from "@openzeppelin/contracts/utils/math/Math.sol";
import {ITask} from "../ITask.sol";
import {
    BASIS_POINTS,
    Kind,
    Ledger,
    MAX_SEATS,
    Member,
    Phase,
    Score,
    Standing,
    State,
    Terms,
    Totals
} from "../Types.sol";
import {Scores} from "./Scores.sol";

/// @title Who is owed what
/// @notice Every share rounds down, and what is left over belongs to the initiator.
library Payouts {
    /// @notice Books the scores and fees of the round that has just become final.
    /// @dev Post-processing has no seats, so only its fees are booked.
    function credit(State storage s) internal {
        Ledger storage ledger = s.ledger;
        uint32 number = s.round.number;
        bool training = s.round.kind == Kind.Training;
        uint256 sum = training ? ledger.positiveScores : ledger.positiveTraces;
        uint256 seats = s.round.seatCount;
        for (uint256 i = 0; i < seats; ++i) {
            Member storage member = s.members[s.seats[i]];
            Score memory score = Scores.ofSeat(s, i);
            if (training) {
                Totals storage totals = member.totals;
                int80 was = totals.paid;
                int80 paid = was + score.paid;
                (totals.paid, totals.first, totals.second) =
                    (paid, totals.first + score.first, totals.second + score.second);
                sum = sum - _positive(was) + _positive(paid);
            } else {
                member.tracedIn = number;
                sum += _positive(score.paid);
            }
        }
        // At most 2^16 rounds of 2^6 seats, with under 2^63 each.
        if (training) ledger.positiveScores = uint96(sum);
        else ledger.positiveTraces = uint128(sum);
        if (training) ++ledger.finishedRounds;

        uint128 fee = s.terms.fee;
        s.members[s.round.evaluator].fees += fee;
        s.members[s.round.aggregator].fees += fee;
        ledger.fees += 2 * fee;
    }

    function forfeitSealBond(State storage s) internal {
        s.ledger.sealBondLost = true;
        s.ledger.forfeits += s.terms.sealBond;
        emit ITask.SealBondLost(s.terms.sealBond);
    }

    /// @notice Adds up the next members' rewards. Once all are counted, the dust is known.
    function tally(State storage s) internal {
        Ledger storage ledger = s.ledger;
        if (ledger.tallied == s.memberCount) return;
        (ledger.tallied, ledger.rewards) = _tallyAhead(s);
        emit ITask.Tallied(ledger.tallied, ledger.rewards);
    }

    /// @notice What `withdraw` would pay now.
    function owed(State storage s, address account) internal view returns (uint256 amount) {
        bool ended = s.round.phase == Phase.Ended;
        uint32 id = s.ids[account];
        if (id != 0) {
            Member storage member = s.members[id];
            amount = uint256(member.fees) + member.bounties;
            // A leaver answers for its duties until the round in which it left is over.
            bool gone = member.standing == Standing.Left
                && (member.leftIn == 0 || member.leftIn < s.round.number);
            if (ended || gone) amount += member.stake;
            if (ended) amount += rewardDown(s, id);
        }
        if (ended && account == s.initiator) {
            amount += refund(s) + (s.ledger.sealBondLost ? 0 : s.terms.sealBond);
        }
        if (account == s.terms.sink) amount += s.ledger.forfeits;
        return amount - s.withdrawn[account];
    }

    /// @notice What the task holds beyond the deposits that it has yet to pay out.
    function surplus(State storage s) internal view returns (uint256) {
        Terms storage terms = s.terms;
        uint256 deposits = uint256(terms.stake) * s.memberCount + terms.budget + terms.sealBond;
        return Math.saturatingSub(terms.token.balanceOf(address(this)), deposits - s.paidOut);
    }

    /// @notice A member's reward if the task ended now.
    function rewardDown(State storage s, uint32 id) internal view returns (uint256 reward) {
        Ledger storage ledger = s.ledger;
        Member storage member = s.members[id];
        uint256 pot = potDown(s);
        if (ledger.closingFinished && ledger.positiveTraces > 0) {
            uint256 closingPot = pot * s.terms.closingShare / BASIS_POINTS;
            uint256 trace = _positive(s.scores[member.tracedIn][id].paid);
            reward = closingPot * trace / ledger.positiveTraces;
            pot -= closingPot;
        }
        uint256 score = _positive(member.totals.paid);
        if (score > 0) reward += pot * score / ledger.positiveScores;
    }

    /// @notice The part of the budget that goes back if the task ended now. The dust is in it when
    /// one more tally completes the count, which is always so for up to MAX_SEATS members.
    function refund(State storage s) internal view returns (uint256) {
        (uint32 tallied, uint256 rewards) = _tallyAhead(s);
        bool earned = s.ledger.positiveScores > 0 || s.ledger.positiveTraces > 0;
        if (tallied < s.memberCount && earned) rewards = potDown(s);
        return s.terms.budget - s.ledger.fees - rewards;
    }

    /// @notice The members' part of the budget, prorated by finished rounds. Rounds that an early
    /// stop spared count too if the terms say so, with the fees that their judges would have had.
    function potDown(State storage s) internal view returns (uint256) {
        Terms storage terms = s.terms;
        uint256 stoppedIn = s.ledger.stoppedIn;
        uint256 spared = terms.payRest && stoppedIn != 0 ? terms.rounds - stoppedIn : 0;
        uint256 whole = terms.budget - mostFees(terms);
        return whole * (s.ledger.finishedRounds + spared) / terms.rounds + 2 * spared * terms.fee;
    }

    function mostFees(Terms storage terms) internal view returns (uint256) {
        uint256 batches = terms.closingRound ? Math.ceilDiv(terms.maxMembers, MAX_SEATS) : 0;
        return 2 * uint256(terms.fee) * (terms.rounds + batches + (terms.postProcessing ? 1 : 0));
    }

    function _tallyAhead(State storage s) private view returns (uint32 tallied, uint128 rewards) {
        (tallied, rewards) = (s.ledger.tallied, s.ledger.rewards);
        uint256 last = Math.min(tallied + MAX_SEATS, s.memberCount);
        while (tallied < last) rewards += uint128(rewardDown(s, ++tallied));
    }

    function _positive(int256 value) private pure returns (uint256) {
        return value > 0 ? uint256(value) : 0;
    }
}
