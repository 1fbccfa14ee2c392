// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.30;

import {RewardToken} from "contracts/RewardToken.sol";
import {TaskFactory} from "contracts/TaskFactory.sol";
import "contracts/Types.sol";
import {Account, Books, Status} from "contracts/libraries/Views.sol";
import {Census} from "./Census.sol";
import {Players} from "./Players.sol";
import {vm} from "./Vm.sol";

/// @dev What the fuzzer calls. When a task ends it is emptied, and one on new terms follows.
contract Handler is Players, Census {
    uint32 private _members;
    uint256 private _sentDirectly;
    uint256 private _finished;
    bytes32 private _inputs;
    bool private _lieInReview;

    constructor(TaskFactory factory_) {
        factory = factory_;
        terms.token = new RewardToken();
        _create();
    }

    modifier move(uint256 seed) {
        entropy = uint256(keccak256(abi.encode(entropy, seed)));
        vm.recordLogs();
        _;
        countEvents();
    }

    /// @dev One member does what is due.
    function work(uint256 seed) external move(seed) {
        Round memory round = _observe();
        if (round.phase == Phase.Open) return _gather(round);
        if (vm.getBlockTimestamp() >= round.expiry) return task.advance(ticketFor(round));
        if (round.phase == Phase.Unseal && oneIn(2)) {
            return task.unseal(ticketFor(round), TEST_SET, TEST_SALT);
        }
        uint32 first = uint32(draw(_members));
        for (uint32 i = 0; i < _members; ++i) {
            uint32 id = (first + i) % _members + 1;
            if ((natures[id] != Nature.Absent || oneIn(8)) && doDuty(id, round)) return;
        }
    }

    /// @dev A hostile member makes any call, or someone does what it is free to do at any time.
    function meddle(uint256 seed) external move(seed) {
        Round memory round = _observe();
        if (_members == 0) return _gather(round);
        uint32 id = uint32(draw(_members)) + 1;
        if (natures[id] == Nature.Hostile) return misbehave(id, round);
        if (oneIn(50)) return _sendDirectly();
        if (oneIn(2)) return collect(oneIn(4) ? SINK : addressOf(id));
        if (round.phase == Phase.Vote) return;
        Standing standing = task.account(addressOf(id)).member.standing;
        if (standing == Standing.Away) {
            vm.prank(addressOf(id));
            task.resume();
        } else if (standing != Standing.Left && oneIn(20)) {
            vm.prank(addressOf(id));
            task.leave();
        }
    }

    /// @dev The deadline passes, but only once every honest member has done its duty.
    function elapse(uint256 seed) external move(seed) {
        Round memory round = _observe();
        if (round.phase == Phase.Open) {
            if (!oneIn(30)) return _gather(round);
        } else if (vm.getBlockTimestamp() < round.expiry) {
            for (uint32 id = 1; id <= _members; ++id) {
                bool comes = natures[id] == Nature.Honest
                    || (natures[id] == Nature.Hostile && !oneIn(4));
                if (!comes || !doDuty(id, round)) continue;
                Round memory after_ = task.status().round;
                if (after_.inputs != round.inputs || after_.confirmed != round.confirmed) return;
            }
        }
        _reach(round.deadline);
        if (!oneIn(5)) task.advance(ticketFor(round)); // or late calls get their chance
    }

    /// @dev Everyone goes silent, and the task must still come to its end by deadlines alone.
    function abandon() external {
        for (uint256 steps = 0;; ++steps) {
            Round memory round = task.status().round;
            if (round.phase == Phase.Ended) break;
            vm.assertLe(steps, 60, "no state is stuck for good");
            _reach(round.deadline);
            task.advance(ticketFor(round));
        }
        _empty();
    }

    function check() public view {
        Account[] memory accounts = task.accounts(0);
        Books memory books = task.books();
        uint256 owed = task.account(INITIATOR).owed + task.account(SINK).owed;
        uint256 booked = books.refund + books.ledger.forfeits;
        if (!books.ledger.sealBondLost) booked += terms.sealBond;
        for (uint32 i = 0; i < accounts.length; ++i) {
            Member memory member = accounts[i].member;
            owed += accounts[i].owed;
            booked += accounts[i].reward + member.stake + member.fees + member.bounties;
            if (natures[i + 1] == Nature.Honest && !captured) {
                vm.assertEq(member.stake, terms.stake, "an honest member keeps its stake");
            }
        }
        vm.assertLe(owed, balance(address(task)), "the balance covers what is owed");
        uint256 deposits = uint256(terms.stake) * _members + terms.budget + terms.sealBond;
        vm.assertEq(booked, deposits, "every token deposited has one owner");
    }

    /// @dev Every move starts here, and so sees what the last one did.
    function _observe() private returns (Round memory round) {
        round = task.status().round;
        if (round.inputs == _inputs) return round;
        if (_lieInReview && reached["round_finished"] > _finished) {
            (uint256 watchers,) = countVerifiers(Nature.Honest);
            bool excused = watchers == 0 || captured || terms.minReview == 0;
            vm.assertTrue(excused, "no lie is final while an honest verifier watches");
        }
        if (round.phase == Phase.Ended) {
            check();
            _checkScores();
            _empty();
            _create();
            round = task.status().round;
        }
        vm.assertTrue(round.evaluator == 0 || round.evaluator != round.aggregator, "judges differ");
        vm.assertEq(uint8(round.kind), uint8(_kindOf(round.number)), "a number tells its kind");
        vm.assertTrue(round.kind != Kind.PostProcessing || round.seatCount == 0, "only judges");
        (_inputs, _finished) = (round.inputs, reached["round_finished"]);
        _lieInReview =
            round.phase == Phase.Review && (round.report == WRONG || round.candidate == WRONG);
    }

    function _checkScores() private view {
        int256[] memory sums = new int256[](_members);
        for (uint32 number = 1; number <= terms.rounds; ++number) {
            Score[] memory scores = task.scores(number, 0);
            for (uint256 i = 0; i < _members; ++i) sums[i] += scores[i].paid;
        }
        Account[] memory accounts = task.accounts(0);
        for (uint256 i = 0; i < _members; ++i) {
            vm.assertTrue(sums[i] == accounts[i].member.totals.paid, "rounds add up to the total");
        }
    }

    function _kindOf(uint32 number) private view returns (Kind) {
        if (number <= terms.rounds) return Kind.Training;
        bool next = number == terms.rounds + 1;
        return next && terms.postProcessing ? Kind.PostProcessing : Kind.Closing;
    }

    function _gather(Round memory round) private {
        if (vm.getBlockTimestamp() >= round.deadline) return task.advance(ticketFor(round));
        Status memory status = task.status();
        bool full = status.activeCount == terms.maxMembers;
        bool ready = status.verifierCount >= 2 && status.activeCount >= 2
            && status.trainerCount >= (terms.trainers == 0 ? terms.quorum : terms.trainers + 2);
        if (full || oneIn(100)) {
            vm.prank(INITIATOR);
            task.cancel();
        } else if (ready && oneIn(10)) {
            vm.prank(INITIATOR);
            task.start();
        } else {
            uint256 nature = draw(10);
            natures[++_members] =
                nature < 5 ? Nature.Honest : nature < 7 ? Nature.Absent : Nature.Hostile;
            uint256 roles = draw(10);
            join(_members, roles != 0, roles != 1);
        }
    }

    function _create() private {
        useOrdinaryTerms(terms.token);
        uint16 members = uint16(2 + draw(6));
        terms.rounds = uint16(1 + draw(5));
        terms.trainers = members > 2 && oneIn(3) ? uint8(1 + draw(members - 2)) : 0;
        terms.quorum = uint8(1 + draw(terms.trainers == 1 ? 1 : 2));
        terms.stopWithoutQuorum = oneIn(4);
        terms.minReview = oneIn(3) ? 0 : 60;
        if (oneIn(5)) terms.lifetime = uint32(1001 + draw(500));
        terms.budget = uint128(1 + draw(oneIn(2) ? 1000 : 1e24));
        terms.fee = uint128(draw(terms.budget / 14 + 1));
        terms.stake = uint128(draw(oneIn(10) ? 3 : 1e21));
        terms.bond = uint128(draw(terms.stake / 2 + 1));
        (terms.earlyStop, terms.payRest, terms.postProcessing) = (oneIn(2), oneIn(2), oneIn(3));
        terms.closingRound = oneIn(2);
        if (terms.closingRound) terms.closingShare = uint16(draw(10_001));
        if (terms.closingRound && !oneIn(3)) (terms.testSeal, terms.sealBond) = (TEST_SEAL, 77);
        terms.seed = bytes32(entropy);
        (_members, captured) = (0, false);
        create(members);
    }

    function _sendDirectly() private {
        _sentDirectly += 5;
        vm.assertTrue(terms.token.transfer(address(task), 5));
    }

    function _empty() private {
        if (_sentDirectly > 0) task.sweep();
        _sentDirectly = 0;
        drain(_members);
    }

    function _reach(uint256 time) private {
        if (vm.getBlockTimestamp() < time) vm.warp(time);
    }
}
